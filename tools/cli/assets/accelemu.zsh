# Completion of accelemu for zsh. It needs compinit first.
_accelemu() {
	local -a answer keys others
	local line
	answer=("${(@f)$(accelemu completion --line "${words[1,CURRENT-1]} $PREFIX" 2>/dev/null)}")
	for line in "${(@)answer[2,-1]}"; do
		line=${${line//:/\\:}/$'\t'/:}
		if [[ $line == *= ]]; then keys+=("$line"); else others+=("$line"); fi
	done
	_describe -V value others -- keys -S ''
	if [[ $answer[1] == files ]]; then
		compset -P '*='
		_files
	fi
	(( compstate[nmatches] ))
}
compdef _accelemu accelemu
