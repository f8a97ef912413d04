"""Nothing that we write replaces data of another kind."""

import h5py
import pytest

import quarkstream as qs
from quarkstream.files import GAUGE_FIELD, PLOT, PROPAGATORS, atomic_path, kind_of
from quarkstream.io import lime
from quarkstream.io.formats import FORMATS

LATTICE = qs.Lattice((2, 2, 2, 4), "cpu")


def hdf5(path, **attributes):
    with h5py.File(path, "w") as file:
        file["mine"] = [1, 2]
        file.attrs.update(attributes)


def plot(path, format):
    from matplotlib.figure import Figure

    with atomic_path(path) as temporary:
        Figure().savefig(temporary, format=format)


OURS = {
    "gauge": lambda path: qs.save_gauge(path, qs.unit_gauge(LATTICE)),
    "propagator": lambda path: qs.save_propagator(path, qs.point_source(LATTICE)),
    "plot": lambda path: plot(path, "png"),
}
SCIDAC_QUARK = "<scidacRecord><typesize>2304</typesize><datacount>1</datacount></scidacRecord>"
THEIRS = {
    "results": lambda path: hdf5(path, format="quarkstream results"),
    "hdf5": hdf5,
    "notes": lambda path: path.write_text("kappa = 0.135\n"),
    "json": lambda path: path.write_text('{"kappa": 0.135}'),
    "photograph": lambda path: path.write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(99)),
    "scidac quark": lambda path: path.write_bytes(lime.text_record("scidac-private-record-xml", SCIDAC_QUARK)),
}


@pytest.mark.parametrize("new", [*OURS, "trace"])
def test_a_file_is_replaced_only_by_its_own_kind(tmp_path, cli, new):
    def trace(path, fails=False):
        return cli("simulate", "sunway", "dma", "--trace", path, fails=fails)

    writers = OURS | THEIRS | {"trace": trace}
    for old, write in writers.items():
        write(path := tmp_path / old)
        before = path.read_bytes()
        if old == new:
            write(path)
        elif new == "trace":
            assert f"{path}: this would overwrite" in trace(path, fails=True)
        else:
            with pytest.raises(qs.InputError, match=f"^{path}: this would overwrite"):
                writers[new](path)
        assert old == new or path.read_bytes() == before
    assert len(list(tmp_path.iterdir())) == len(writers)


def test_every_format_that_we_write_is_recognised(tmp_path):
    for format in FORMATS:
        qs.save_gauge(tmp_path / "links", qs.random_gauge(LATTICE, sigma=0.5, seed=1), format)
        assert kind_of(tmp_path / "links") == GAUGE_FIELD
    for format in ("png", "pdf", "svg"):
        plot(tmp_path / "plot", format)
        assert kind_of(tmp_path / "plot") == PLOT


def test_other_codes_files_are_recognised(data):
    gauge = [path for path in data.iterdir() if path.suffix not in (".json", ".npz", ".h5")]
    assert {kind_of(path) for path in gauge} == {GAUGE_FIELD}
    assert kind_of(data / "lalibe_clover_prop_t4.h5") == PROPAGATORS


def test_a_protected_file_stays_unless_the_user_insists(tmp_path, cli):
    OURS["gauge"](path := tmp_path / "links")
    path.chmod(0o444)
    with pytest.raises(qs.InputError, match="write-protected"):
        OURS["gauge"](path)
    THEIRS["notes"](notes := tmp_path / "notes")
    cli("convert", path, notes, "--force", "--device", "cpu")
    assert kind_of(notes) == GAUGE_FIELD
