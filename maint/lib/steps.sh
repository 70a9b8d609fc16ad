# shellcheck shell=bash
# Long steps: a line on the screen, the output in a log, and signs of life meanwhile.

LOG_DIR=$BUILD_DIR/logs

# Runs until it is killed or the script ends. A terminal gets one line that is kept up to date.
show_progress() {
    local log=$1 start=$SECONDS shown=$SECONDS news
    trap 'jobs -p | xargs -r kill 2>/dev/null; exit' TERM
    # It holds the script's locks too, so it must soon notice that the script was interrupted.
    while kill -0 $$ 2>/dev/null; do
        sleep 1 >/dev/null 2>&1 &
        wait "$!"
        [[ -t 1 ]] || ((SECONDS - shown >= 30)) || continue
        shown=$SECONDS
        news="    $((SECONDS - start)) s: $(tail -n 1 "$log" | tr -cd '[:print:]' | tr -s ' ')"
        if [[ -t 1 ]]; then printf '\r\033[K%.78s' "$news"; else printf '%.100s\n' "$news"; fi
    done
}

# attempt TITLE LOG_NAME COMMAND...: sets STEP_STATUS and STEP_LOG. COMMAND may be a function,
# which stops at its first failure, provided that the caller is not itself part of a condition.
attempt() {
    local title=$1 progress
    STEP_LOG=$LOG_DIR/$2.log
    shift 2
    mkdir -p "$LOG_DIR"
    : >"$STEP_LOG"
    echo "==> $title"
    show_progress "$STEP_LOG" &
    progress=$!
    set +e
    (
        set -e
        "$@"
    ) </dev/null >>"$STEP_LOG" 2>&1
    STEP_STATUS=$?
    kill "$progress" 2>/dev/null
    wait "$progress"
    set -e
    [[ ! -t 1 ]] || printf '\r\033[K'
}

# step TITLE LOG_NAME COMMAND...: like attempt, but a failure ends the script.
step() {
    attempt "$@"
    ((STEP_STATUS != 0)) || return 0
    tail -n 25 "$STEP_LOG" | sed 's/^/    /' >&2
    die "the step \"$1\" failed. Its log is $STEP_LOG"
}

in_folder() {
    mkdir -p "$1"
    cd "$1" || return
    "${@:2}"
}
