# The pipeline that all recipes share. A recipe's run.sh sets $recipe to its own directory, and
# $corpus_name if it is for a known corpus, and sources this file with its options. A recipe that
# makes its own corpus defines use_own_corpus, which sets $corpus, and make_corpus, which runs first
# in stage 1. `slt plan` validates the options and sets every variable that the stage files read.
set -euo pipefail
unset CDPATH

recipes=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
for name in env functions flags; do source "$recipes/$name.sh"; done

use_environment
trap 'stop_jobs 130' INT
trap 'stop_jobs 143' TERM
start_planner
call_planner plan "$@"
for extra in "${!missing_extras[@]}"; do use_environment "$extra" "${missing_extras[$extra]}"; done
call_planner open_workdir
cd -- "$workdir"
exec 9>>.lock.steps && flock 9 # every step inherits it, so a rerun waits for those of a killed run
run_name=$(date +%Y%m%d-%H%M%S)
fairseq=(--user-dir "$user_dir" --log-format simple --distributed-world-size 1 "${device_flags[@]}")

if $llm_dry_run; then
    stage=1 run_stage 1
    list_commands $((stage > 6 ? stage : 6))
    run_command slt check --estimate -- "${commands[@]}"
    exit
fi

# The steps of stages before $stage are not run, but must be up to date.
for ((number = 1; number <= stop_stage; number++)); do
    ((number != 3)) || source_stage_file sentences
    ((number != (stage > 3 ? stage : 3))) || source_stage_file check
    run_stage "$number"
done
echo "$(date +%T) Finished in $SECONDS s. Everything is in $workdir"
