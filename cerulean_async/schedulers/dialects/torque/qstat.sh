# shellcheck shell=bash

# cr_qstat OWNER [ID...] prints Torque's XML, less the jobs of others if OWNER is not empty, and less the bulky fields.
# The filter is ours because `qstat -x -u` prints a table. It holds one job at a time.
cr_qstat() {
    local cr_user=$1
    shift
    set -o pipefail
    qstat -x -t "$@" | cr_owner=$cr_user LC_ALL=C awk -v RS='<' '
        BEGIN { owner = ENVIRON["cr_owner"] }
        /^Job>/ { in_job = 1; foreign = 0 }
        /^Job_Owner>/ { foreign = owner != "" && index(substr($0, 11) "@", owner "@") != 1 }
        /^(Variable_List|submit_args|depend)>/ { $0 = substr($0, 1, index($0, ">")) }
        /^\/Job>/ { in_job = 0; if (foreign) { text = ""; foreign = 0; next } }
        !foreign { text = text (NR > 1 ? "<" : "") $0 }
        !in_job { printf "%s", text; text = "" }
        END { printf "%s", text }'
}
