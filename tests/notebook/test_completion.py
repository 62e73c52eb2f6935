import pytest
from IPython.core.completer import provisionalcompleter


@pytest.fixture
def completed(shell, run):
    """Each text that Tab at `|` can lead to."""
    run("notebook_array = np.ones(3); notebook_dict = {}", "%tensor weights = ones(3)")
    shell.Completer.use_jedi = False

    def completed(marked):
        before, after = marked.split("|")
        with provisionalcompleter():
            found = shell.Completer.completions(before + after, len(before))
            return [before[: each.start] + each.text + after for each in found]

    return completed


@pytest.mark.parametrize(
    ("marked", "rest"),
    [
        ("%%tensor\nx = 1\ny = softpl|", "us"),
        ("\n%%tensor --mode graph\nweig| + 1\n2", "hts"),
        ("%%tensor\nnotebook_a|", "rray"),
        ("%%tensor\nnotebook_d|", "ict"),
        ("%%tensor\nweights.softpl|", "us"),
        ("%%tensor\n:mod|", "e"),
        ("%tensor softpl|", "us"),
        ("if True:\n    y = %tensor 2 * weig|", "hts"),
        ("%tensor --mode graph :mod|", "e"),
        ("%time y = %tensor weig|", "hts"),
        ("%%time\n%%tensor\nweig|", "hts"),
        ("%tensor --mode gr|", "aph"),
        ("%tensor --dev|", "ice"),
        ("%%tensor --mo|\n1", "de"),
        ("%%tensor -o a,weig|\n1", "hts"),
        ("notebook_d|", "ict"),
        ("tensor = 2\n5 %tensor + isinstan|", "ce"),
    ],
)
def test_tab(completed, marked, rest):
    assert completed(marked) == [marked.replace("|", rest)]


@pytest.mark.parametrize("marked", ["%%tensor\nisinstan|", "%tensor 1 + zq|", "%%tensor --zq|"])
def test_no_match_offers_nothing(completed, marked):
    assert completed(marked) == []


def test_a_path(completed, tmp_path):
    (tmp_path / "my dump.npy").touch()
    [text] = completed('%%tensor\nload("my d|')
    assert text.startswith('%%tensor\nload("my dump.npy')
