# shellcheck shell=bash disable=SC2154
# Asking a running task for a signal. shell/job/monitor.sh takes the request.

# cr_request_signal TAG TASK FILE makes the request, which is an empty file whose name ends in the signal's.
cr_request_signal() {
    local folder=$cr_root/jobs/$1/$2.signals file=$3
    mkdir "$folder" 2>/dev/null || cr_reopen "${folder%/*}"
    true >"$folder/$file"
}

# cr_take_back_signal TAG TASK FILE removes it again.
cr_take_back_signal() {
    local folder=$cr_root/jobs/$1/$2.signals file=$3
    rm -f "$folder/$file"
}
