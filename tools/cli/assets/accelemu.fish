# Completion of accelemu for fish.
function __accelemu_complete
    set -l answer (accelemu completion --line (commandline -cp | string collect) 2>/dev/null)
    string join \n -- $answer[2..]
    if test "$answer[1]" = files
        set -l word (commandline -ct)
        set -l key (string match -r -- '^.*=' $word; or echo '')
        printf '%s\n' $key(__fish_complete_path (string replace -r -- '^.*=' '' $word))
    end
end
complete --command accelemu --no-files --keep-order --arguments '(__accelemu_complete)'
