# shellcheck shell=bash

# cr_accounts JOBS prints the last run of each of those jobs, given as lines of "NUMBER.TASK" with 0 for no task.
# Each answer has the fields of `columns`, between colons. The last line is "end".
# The file is read in place of qacct, whose options and output differ in every variant, and which leaves out the limits.
cr_accounts() {
    local file=$SGE_ROOT/${SGE_CELL:-default}/common/accounting
    [[ ! -f $file.jsonl ]] || file+=.jsonl
    set -o pipefail
    { [[ ! -f $file || ! -r $file ]] || tail -c 1073741824 "$file"; } | LC_ALL=C awk -F : '
        function member(name,    value) {
            if (!match($0, "[{,] *\"" name "\" *: *(\"[^\"]*\"|[^,}]*)")) return ""
            value = substr($0, RSTART, RLENGTH)
            sub(/^[^:]*: *"?/, "", value); sub(/"$/, "", value); gsub(/:/, "/", value)
            return value
        }
        function field(name) { return json ? member(name) : $(place[name]) }
        BEGIN {
            columns = "job_number 6 task_number 36 job_name 5 hostname 2 submission_time 9 start_time 10 end_time 11 "
            columns = columns "failed 12 exit_status 13 ru_wallclock 14 slots 35 maxvmem 43 deleted_by 47 category 40 "
            columns = columns "qname 1"
            count = split(columns, word, " ")
            for (i = 1; i < count; i += 2) place[word[i]] = word[i + 1]
            place["pe_taskid"] = 42
        }
        NR == FNR { wanted[$0]; sub(/\..*/, ""); numbers[$0]; next }
        { json = /^[{]/; number = field("job_number") }
        !(number in numbers) { next }
        json ? !/[}]$/ : NF < 43 { run[number] = NR ":" number; next }
        # The parts of a parallel job may have records of their own.
        (number "." field("task_number")) in wanted && field("pe_taskid") ~ /^(NONE)?$/ {
            line = NR
            for (i = 1; i < count; i += 2) line = line ":" substr(field(word[i]), 1, 1000)
            run[number, field("task_number"), field("job_name")] = line
        }
        END { for (key in run) print run[key]; print "end" }' <(echo "$1") -
}
