# Completion of accelemu for bash 4 and later.
_accelemu() {
	local kind value help
	COMPREPLY=()
	{
		read -r kind
		while IFS=$'\t' read -r value help; do COMPREPLY+=("$value"); done
	} < <(accelemu completion --line "${COMP_LINE:0:COMP_POINT}" --tail "$2" 2>/dev/null)
	if [[ $kind == files && ${#COMPREPLY[@]} -eq 0 ]]; then
		compopt -o default
	elif [[ $kind == files ]]; then
		compopt -o filenames
		mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$2")
	elif [[ ${COMPREPLY[0]} == *= ]]; then
		compopt -o nospace
	fi
}
complete -F _accelemu accelemu
