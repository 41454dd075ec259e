# Checks the commands of the remaining stages, so that a mistake shows before any training.
list_commands "$number"
[ ${#commands[@]} -gt 0 ] || return 0
echo "$(date +%T) Checking the options and tables of the stages to come"
current=$number step dump/check "${for_one_device[@]}" --file "$data"/{train,dev,test}.tsv "$data"/config.yaml \
    "${check_step[@]}" -- slt check -- "${commands[@]}" >/dev/null
