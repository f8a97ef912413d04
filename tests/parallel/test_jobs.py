"""Real MPI jobs."""

import json
import os
import subprocess
import sys

import pytest
from mpi_jobs import MPIEXEC, TESTS, launch

import quarkstream as qs

pytest.importorskip("mpi4py")
pytestmark = pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec")


@pytest.fixture
def gauge_file(tmp_path):
    path = tmp_path / "field.ildg"
    qs.save_gauge(path, qs.random_gauge(qs.Lattice((4, 4, 4, 8), "cpu"), 0.2, seed=1))
    return path


def test_spectrum_on_three_unequal_ranks(device, gauge_file):
    job = launch(3, "-m", "quarkstream", "spectrum", gauge_file, "--mass", 0.1, "--device", device, "--json")
    assert job.returncode == 0, job.stderr
    result = json.loads(job.stdout)
    U = qs.load_gauge(gauge_file, device)
    S = qs.WilsonClover(U, mass=0.1).solve(qs.point_source(U.lattice))
    assert result["ranks"] == 3
    assert result["correlators"]["pion"][0] == pytest.approx(abs(qs.meson(S, S)), rel=1e-8)


def test_a_script_on_four_ranks():
    names = ("random", "gauge-files", "propagator-file", "plaquette", "mesons")
    job = launch(4, TESTS / "features.py", *names, QUARKSTREAM_GRID="2,1,1,2")
    assert job.returncode == 0, job.stderr
    assert [line.split(":")[0] for line in job.stdout.splitlines()] == list(names)


def test_an_error_that_all_ranks_have_is_one_line(tmp_path):
    job = launch(2, "-m", "quarkstream", "info", tmp_path / "absent.lime", "--device", "cpu")
    assert (job.returncode, job.stdout) == (1, "")
    assert job.stderr.startswith("error:") and job.stderr.count("\n") == 1 and "absent.lime" in job.stderr


@pytest.mark.parametrize(
    ("failure", "waiting", "message"),
    [
        ("raise OSError('the disk is full')", "qs.plaquette(U)", "OSError: the disk is full"),
        ("sys.exit('the disk is full')", "qs.plaquette(U)", "the disk is full"),
        ("sys.exit()", "U.norm2()", "rank 1 ended while other ranks were waiting"),
    ],
)
def test_one_rank_that_stops_ends_the_job(failure, waiting, message):
    script = f"""import sys, quarkstream as qs
U = qs.unit_gauge(qs.Lattice((4, 4, 4, 8), "cpu"))
qs.plaquette(U)
if qs.world().rank == 1: {failure}
{waiting}"""
    job = launch(2, "-c", script)
    assert job.returncode != 0
    assert message in job.stderr and "rank 1" in job.stderr


def test_a_rank_that_fails_before_its_first_lattice_ends_the_job():
    script = "import quarkstream.launcher as job, quarkstream as qs; assert not job.launched_rank(), 'no input'"
    script += "; qs.world().barrier()"
    job = launch(2, "-c", script)
    assert job.returncode != 0 and "no input" in job.stderr


def test_without_mpiexec_mpi_is_not_loaded():
    script = "import sys, quarkstream as qs; qs.Lattice((4,) * 4, 'cpu'); assert 'mpi4py' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_launcher_that_tells_no_size_still_splits():
    if "HYDRA" not in subprocess.run([MPIEXEC, "--version"], capture_output=True, text=True).stdout:
        pytest.skip("needs MPICH's mpiexec")
    script = """import quarkstream as qs, quarkstream.launcher as job
views = qs.world().gather((qs.Lattice((4, 4, 4, 8), "cpu").origin[3], job.launched_rank(), *job.place_on_node()))
if qs.world().is_root: print(views)"""
    job = launch(2, "-c", script, options=["-pmi-port"])
    assert job.stdout == "[(0, 0, 0, 2), (4, 1, 1, 2)]\n", job.stderr


@pytest.mark.parametrize(
    "environment", [{"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}, {"PALS_RANKID": "0", "PALS_LOCAL_SIZE": "2"}]
)
def test_copies_that_mpi_does_not_join_are_refused(environment, gauge_file):
    command = [sys.executable, "-m", "quarkstream", "info", gauge_file, "--device", "cpu"]
    job = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert (job.returncode, job.stdout) == (1, "")
    assert "but MPI sees 1" in job.stderr and "QUARKSTREAM_ALONE=1" in job.stderr
