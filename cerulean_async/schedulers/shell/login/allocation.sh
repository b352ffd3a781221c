# shellcheck shell=bash
# If the client is itself a job, this forgets what its scheduler told it, so that a job that it submits inherits nothing
# of that. Settings such as SLURM_CONF, SLURM_MPI_TYPE, SBATCH_ACCOUNT and SGE_ROOT stay.

if [[ ${SLURM_JOB_ID-}${PBS_JOBID-}${SGE_JOB_SPOOL_DIR-}${_CONDOR_JOB_AD-} ]]; then
    for cr_name in $(compgen -e); do
        case $cr_name in
            SLURM_JOB* | SLURM_STEP* | SLURM_ARRAY_* | SLURM_HET_* | SLURM_PACK_* | SLURM_*_GROUP_[0-9]* | \
                SLURM_MEM_* | SLURM_CPU* | SLURM_GPU* | SLURM_SHARDS_* | SLURM_TRES_* | SLURM_THREADS_* | \
                SLURM_NNODES | SLURM_NPROCS | SLURM_NTASKS* | SLURM_NODE* | SLURM_TASK* | SLURM_*ID | SLURM_GTIDS | \
                SLURM_DIST* | SLURM_*_NODELIST | SLURM_TOPOLOGY_* | SLURM_NETWORK | SLURM_OVERCOMMIT | \
                SLURM_SUBMIT_* | SLURM_CLUSTER_NAME | SLURM_WORKING_CLUSTER | SLURM_RESTART_COUNT | SLURM_RESV_* | \
                SLURM_EXPORT_ENV | SLURM_GET_USER_ENV | SLURM_OPEN_MODE | SLURM_ACCTG_FREQ | SLURM_PROFILE | \
                SLURM_OOM_* | SLURM_LABELIO | SLURM_LAUNCH_* | SLURM_SRUN_* | SLURM_PTY_* | SLURM_PMI2_* | \
                SLURM_PMIXP_* | SLURM_PMIX_MAPPING_SERV | SLURM_SCRIPT_CONTEXT | SLURM_SPANK_* | _SLURM_SPANK_* | \
                SLURM_PRIO_PROCESS | SLURM_RLIMIT_* | SLURM_UMASK | SLURMD_* | SRUN_DEBUG | SBATCH_MEM_BIND* | \
                SLURM_CONTAINER | SLURM_RUNTIME | SLURM_HOSTFILE | SRUN_CPUS_PER_TASK | \
                PBS_JOB* | PBS_O_* | PBS_ARRAY* | PBS_N[PU]* | PBS_*NODE* | PBS_*FILE | PBS_ENVIRONMENT | \
                PBS_QUEUE | PBS_TASKNUM | PBS_MOMPORT | PBS_WALLTIME | \
                SGE_JOB_* | SGE_TASK_* | SGE_O_* | SGE_STD* | SGE_BINDING | SGE_HGR_* | SGE_CWD_PATH | SGE_ACCOUNT | \
                _CONDOR_*_AD | _CONDOR_SLOT | _CONDOR_SCRATCH_DIR | _CONDOR_JOB_* | _CONDOR_Assigned* | \
                PMI_* | PMIX_RANK | PMIX_NAMESPACE | PMIX_SERVER_* | PMIX_HOSTNAME | PMIX_DSTORE_* | \
                CUDA_VISIBLE_DEVICES | ROCR_VISIBLE_DEVICES | GPU_DEVICE_ORDINAL | ZE_AFFINITY_MASK | TMPDIR)
                unset "$cr_name"
                ;;
        esac
    done
    # These names are too common to be a scheduler's anywhere else.
    [[ -z ${JOB_SCRIPT-} ]] || unset JOB_{ID,NAME,SCRIPT} N{SLOTS,HOSTS,QUEUES} PE PE_HOSTFILE QUEUE RESTARTED TMP
    [[ ${BATCH_SYSTEM-} != HTCondor ]] || unset BATCH_SYSTEM TMP TEMP {OMP,MKL,OPENBLAS}_NUM_THREADS
fi
