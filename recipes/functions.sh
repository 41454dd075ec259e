# Runs stages and steps. File descriptors: 5 and 6 connect to the planner.

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# The planner evaluates the configuration files, so it gets run.sh's variables and functions.
start_planner() {
    exec 7>&1
    coproc planner {
        eval "$(compgen -v | grep -vxFf <(bash -c 'compgen -v') | sed 's/^/export /')"
        eval "$(compgen -A function -P 'export -f ')"
        exec slt plan "$recipe" --reply-fd 3 3>&1 >&7 7>&-
    }
    planner_pid=$! && exec 5<&"${planner[0]}" 6>&"${planner[1]}" 7>&-
}

# Usage: call_planner REQUEST [ARGUMENT...]. Evaluates the reply; see slt_fairseq/cli/plan.py.
call_planner() {
    local reply
    printf '%s\0' $# "$@" >&6
    IFS= read -rd '' -u 5 reply || { wait "$planner_pid" && die "slt plan has ended" || exit; }
    eval "$reply"
}

# Sets $exp and the other variables of the stage's next experiment. Fails after the last.
load_next_experiment() {
    ((experiment_index < ${#experiments[@]})) || { experiment_index=0 && return 1; }
    eval "${experiments[experiment_index++]}"
}

# Usage: step DIRECTORY [inputs and outputs] -- COMMAND; see slt step --help.
step() {
    set -- --stage "$current" --folder "$@"
    ((current >= stage)) || set -- --require "$@"
    call_planner skip_step "$@" || run_command slt step --run-name "$run_name" --parent "$BASHPID" "$@"
}

# Runs a command in the background, so that a signal reaches stop_jobs at once.
run_command() {
    "$@" 5<&- 6>&- &
    wait $! || exit
}

# Usage: if_running COMMAND. For a command outside a step, since a stage file is also sourced to
# list its steps, and to verify them when the run starts at a later stage.
if_running() {
    ((current < stage)) || "$@"
}

# Usage: announce TITLE [NEEDED]. Fails if NEEDED is false.
announce() {
    if_running echo "$(date +%T) Stage $current: $1"
    ${2:-true} || { announce_skip "$method" && false; }
}

announce_skip() {
    if_running echo "  not needed by $1; skipped"
}

# Usage: source_stage_file PREFIX. A file in the recipe's own stages/ replaces a shared one of its name.
source_stage_file() {
    local path
    for path in "$recipes/stages/$1"*.sh; do [ -f "$recipe/stages/${path##*/}" ] || source "$path"; done
    for path in "$recipe/stages/$1"*.sh; do [ ! -f "$path" ] || source "$path"; done
}

run_stage() {
    local current=$1 experiment_index=0
    source_stage_file "$(printf %02d_ "$1")"
}

# Usage: list_commands FIRST_STAGE. Sets $commands to those of the remaining steps, and runs none.
list_commands() {
    mapfile -d '' commands < <(
        exec 3>&1 >&2
        step() { while [ "$1" != -- ]; do shift; done && printf '%s\0' "${@:2}" --then >&3; }
        for ((stage = 99, number = $1; number <= stop_stage; number++)); do run_stage "$number"; done
    )
    wait $!
}

stop_jobs() {
    trap '' INT TERM
    jobs -p | xargs -r kill 2>/dev/null || true
    wait
    exit "$1"
}
