# shellcheck shell=bash disable=SC2034,SC2154,SC2317
# All that a dialect can change in job.sh, with the defaults. The dialect's `hooks` follow this file, and replace them.
#
# A hook may read these variables of the wrapper:
#   $cr_child  the command's process, which also leads its process group
#   $cr_cause  the first signal that may have been the scheduler's way to stop the job, or empty
#   $cr_code   the command's exit code, once it has ended

# The traits. Each is true if it is not empty.

# The scheduler sends every signal to the job's process group. The command then stays in that group, and the wrapper
# passes nothing on.
cr_all_signals_reach_group=''
# The TERM that stops a job reaches the command's whole process group, and not its shell alone.
cr_term_reaches_group=''
# The scheduler knows that a job which it stopped is no success, even if job.sh exits with 0.
cr_scheduler_tracks_stops=''
# No job is ever started again, so a second start of a task is no rerun, and leaves at once.
cr_never_restarts=''
# The scheduler can send job.sh an URG, which says that a client has asked for a signal. Otherwise the job looks for such
# requests every few seconds.
cr_is_woken_for_signals=''
# The file `tasks` has only this task's line.
cr_has_one_task=''
# An awk pattern for the command lines of the daemons that start this job's steps, if the scheduler has such.
cr_step_pattern=''

# The hooks, in the order in which a run needs them.

# Sets $cr_cpus, $cr_nodes and $cr_queue to what the job was granted. What is not known stays empty, but for the nodes.
cr_find_allocation() {
    cr_cpus=${CERULEAN_SLOTS-} cr_nodes=1
}

# Called around the job's setup, in the shell that becomes the command.
cr_before_setup() {
    return 0
}

cr_after_setup() {
    return 0
}

# Sets $cr_time_left to the seconds until the time limit, if the scheduler tells. Otherwise $cr_time_limit counts.
cr_find_time_left() {
    return
}

# Called once the command has started, unless $cr_all_signals_reach_group.
cr_after_launch() {
    cr_start_relay
}

# cr_may_stop_job SIGNAL succeeds for the signals with which the scheduler ends a job. They may also be a mere warning.
cr_may_stop_job() {
    cr_is_stop_signal "$@"
}

# cr_pass_on SIGNAL hands a signal that the wrapper has caught to the command.
cr_pass_on() {
    local signal=$1
    cr_relay "$signal" || kill -s "$signal" "$cr_child"
}

# Called once the command has ended, if the outputs have yet to be brought to the working directory. It sets
# $cr_undelivered to the first for which that fails.
cr_deliver_outputs() {
    return
}

# Succeeds only if it is certain that the signal in $cr_cause was a warning. Mostly, a stop looks just the same.
cr_was_warning() {
    return 1
}

# Puts the job back in the queue, for `requeue_on`, and exits. If it cannot, it returns with the cause in $cr_complaint.
cr_requeue() {
    return
}

# Succeeds if the command ended while the scheduler was pre-empting the job.
cr_was_preempted() {
    return 1
}

# Succeeds only if it is certain that the scheduler will not start this rerunnable job again.
cr_is_last_run() {
    return 1
}

# cr_exit CODE ends job.sh. Replace it if the scheduler takes some exit codes for orders.
cr_exit() {
    cr_finish "$@"
}
