"""What all the dialects together know of a job's variables. Jobs can be nested, so each job needs all of it."""

from cerulean_async.schedulers.dialects.condor.dialect import Condor
from cerulean_async.schedulers.dialects.direct.dialect import Direct
from cerulean_async.schedulers.dialects.gridengine.dialect import GridEngine
from cerulean_async.schedulers.dialects.lsf import Lsf
from cerulean_async.schedulers.dialects.pbs import Pbs
from cerulean_async.schedulers.dialects.slurm.dialect import Slurm
from cerulean_async.schedulers.dialects.torque.dialect import Torque

# The likelier inner job comes first: HTCondor's pilots run inside other schedulers, and Slurm can pose as Torque.
BATCH_ENVIRONMENTS = (
    Condor.environment,
    Slurm.environment,
    GridEngine.environment,
    Torque.environment,
    Pbs.environment,
    Lsf.environment,
)
ENVIRONMENTS = {environment.name: environment for environment in (Direct.environment, *BATCH_ENVIRONMENTS)}
