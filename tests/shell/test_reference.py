import runpy
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_reference_is_current():
    generator = runpy.run_path(str(DOCS / "make_reference.py"))
    written = generator["PAGE"].read_text(encoding="utf-8")
    assert written == generator["reference"](), "run `python docs/make_reference.py`"


def test_the_type_stubs_are_current():
    for path, text in runpy.run_path(str(DOCS / "make_stubs.py"))["stubs"]().items():
        assert path.read_text(encoding="utf-8") == text, "run `python docs/make_reference.py`"
