"""Momentum smearing and three-point functions in job files."""

import json

import h5py
import oracle
import pytest

import quarkstream as qs

DIMS, ORIGIN, BOOST, STEP = (4, 4, 2, 4), (1, 2, 1, 3), (-0.4, 0.2, 0), 1e-4
JOB = f"""configurations = "conf"
device = "cpu"
solver.tol = 1e-13
smearing.fast = {{ width = 1.0, steps = 3, momentum = {list(BOOST)} }}
sources.s = {{ positions = {list(ORIGIN)}, smearing = "fast", sinks = "fast" }}
measure = {{ hadrons = ["gt g5:g5", "nucleon"], momenta = [1, 0, 0] }}
[quarks]
a = {{ mass = 0.3, twisted_mass = 0.1 }}
heavier = {{ mass = {0.3 + STEP}, twisted_mass = 0.1 }}
lighter = {{ mass = {0.3 - STEP}, twisted_mass = 0.1 }}
"""
THREE_POINT = """[three_point.{name}]
hadron = "{hadron}"
quark = "a"
source = "s"
sink = "fast"
sink_momentum = [1, 0, 0]
separations = [1, 2]
currents = ["gt", "1"]
momenta = [[0, 1, 0], [0, 0, 0]]
"""


@pytest.fixture
def job(tmp_path):
    qs.save_gauge(tmp_path / "conf", qs.GaugeField.from_numpy(oracle.links(DIMS, 0, 0.3), "cpu"))
    return tmp_path / "job.toml"


def test_a_scalar_current_is_the_derivative_of_a_boosted_hadron_by_the_mass(job):
    """With a twisted mass, and a sink across the boundary."""
    tables = (THREE_POINT.format(name=name, hadron=hadron) for name, hadron in (("M", "gt g5:g5"), ("N", "nucleon")))
    job.write_text(JOB + "".join(tables))
    with h5py.File(qs.run_job(job).output) as file:
        for struck, tag in [("M.quark", "gtg5:g5.a-{0}"), ("N.up", "nucleon.{0}-{0}-a"), ("N.down", "nucleon.a-a-{0}")]:
            high, low = (file[f"positions/{tag.format(q)}.s.fast.p1_0_0"][0, 0] for q in ("heavier", "lighter"))
            currents = file[f"three_point/{struck}"][:]
            assert currents.shape == (1, 1, 2, 2, 2, DIMS[3])
            assert currents[0, 0, :, 1, 1].sum(-1) == pytest.approx(((low - high) / (2 * STEP))[1:3], rel=1e-6, abs=0)
        meson = file["positions/gtg5:g5.a-a.s.fast.p1_0_0"][0, 0]

    U = qs.load_gauge(job.with_name("conf"), "cpu")

    def line(momentum):
        source = qs.gaussian_smear(qs.point_source(U.lattice, ORIGIN), U, 1.0, 3, momentum=momentum)
        S = qs.WilsonClover(U, mass=0.3, twisted_mass=0.1).solve(source, 1e-13)
        return qs.gaussian_smear(S, U, 1.0, 3, momentum=momentum)

    expected = qs.meson(line([-k for k in BOOST]), line(BOOST), "gt g5", "g5", momenta=(1, 0, 0), origin=ORIGIN)
    assert oracle.error(meson, expected) < 1e-11


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"pion"', '"rho"', "name one, such as 'gx'"),
        ('"a"', '"b"', r"unknown quark 'b' in \[three_point.P\]"),
        ('source = "s"', "", "unknown source 'point'"),
        ('"fast"', '"fats"', "did you mean 'fast'"),
        ('"gt"', '"g0"', "a gamma matrix is"),
        ("[1, 2]", "4", "separation of 4 does not fit 4x4x2x4"),
        ("momenta", 'projector = "polarised"\nmomenta', "only a nucleon"),
    ],
)
def test_mistakes_are_explained(job, old, new, message):
    job.write_text(JOB + THREE_POINT.format(name="P", hadron="pion").replace(old, new))
    with pytest.raises(qs.InputError, match=message):
        qs.run_job(job)


def test_results_stored_without_these_keys_still_match(job):
    job.write_text('configurations = "conf"\ndevice = "cpu"\nquarks.a.mass = 0.3\nsmearing.g = {width = 1, steps = 2}')
    with h5py.File(qs.run_job(job).output, "r+") as file:
        parameters = json.loads(file.attrs["parameters"])
        del parameters["three_point"], parameters["smearing"]["g"]["momentum"]
        file.attrs["parameters"] = json.dumps(parameters)
    assert qs.run_job(job).skipped == ["conf"]
