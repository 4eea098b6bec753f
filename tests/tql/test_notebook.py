"""What notebooks show, read back with an HTML parser."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import tql
from tql.handles import notebook

MARKUP = """</td><script>a("&lt;")</script><b c='$d$'>"""
TAGS = {"div", "style", "table", "thead", "tbody", "tr", "th", "td", "span", "small", "img", "p"}


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.rows, self.images, self.footer, self._open = [], [], "", []
        self.feed(markup := shown._repr_html_())
        self.size = len(markup)
        assert not self._open

    def handle_starttag(self, tag, attributes):
        assert tag in TAGS
        assert set(dict(attributes)) <= {"class", "src", "width", "height", "alt"}
        if tag == "img":
            kind, data = dict(attributes)["src"].split(",")
            self.images.append(image := Image.open(io.BytesIO(base64.b64decode(data))))
            assert kind == f"data:{Image.MIME[image.format]};base64"
            return
        self._open.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("th", "td"):
            self.rows[-1].append([])

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        if "tr" in self._open and data.strip():
            self.rows[-1][-1].append(data)
        elif "p" in self._open:
            self.footer += data


@pytest.fixture
def pets(memory_url):
    with tql.create(memory_url) as ds:
        ds.create_tensor("images", htype="image", sample_compression="png")
        ds.create_tensor("labels", htype="class_label", class_names=["cat", "dog"])
        ds.create_tensor("boxes", htype="bbox")
        ds.create_tensor("about/score")
        for row in range(12):
            image, labels = np.full((30, 40, 3), row, np.uint8), [row % 2] * row
            ds.append({"images": image, "labels": labels, "boxes": np.ones((row, 4)), "about/score": row / 4})
        ds["images"][2] = ds["labels"][2] = None
    return ds


def test_a_dataset_shows_its_first_rows(pets):
    page = Page(pets)
    assert page.rows[0][1:3] == [["images", "image"], ["labels", "class_label"]]
    assert page.rows[2] == [["1"], ["uint8 (30, 40, 3)"], ["dog"], ["float32 (1, 4)"], ["0.25"]]
    assert page.rows[3][1:3] == [["NULL"], ["NULL"]]
    assert page.rows[10][2] == ["dog"] * 8 + ["and 1 more"]
    assert [image.getpixel((0, 0))[0] for image in page.images] == [0, 1, 3, 4, 5, 6, 7, 8, 9]
    assert page.footer == f"{pets.url} at main · 12 rows, the first 10 shown · 4 columns"


def test_views_and_tensors_show_too(pets):
    assert Page(pets.query("SELECT images[:5, :7] AS crop LIMIT 1")).images[0].size == (7, 5)
    assert Page(pets[3:5]["about/score"]).rows[1:] == [[["0"], ["0.75"]], [["1"], ["1.0"]]]
    assert Page(pets[:0]).footer == "0 rows · 4 columns"
    assert len(Page(pets.query("SELECT * GROUP BY LEN(boxes) % 2")).images) == 2
    assert Page(tql.create(pets.url + "-empty")).footer.endswith("0 rows · 0 columns")


def test_what_comes_from_the_data_stays_text(tmp_path):
    short = "<i>&amp;\"'"
    with tql.create(tmp_path / short) as ds:
        ds.create_tensor(short, htype="text")
        ds.create_tensor("label", htype="class_label")
        ds.extend({short: [MARKUP, "a\x00\x1b\u202e"], "label": [short, short]})
    page = Page(ds)
    assert [row[1:] for row in page.rows] == [
        [[short, "text"], ["label", "class_label"]],
        [[MARKUP], [short]],
        [[r"a\x00\x1b\u202e"], [short]],
    ]
    assert page.footer.startswith(ds.url)
    view = tql.query("SELECT CAST(a AS INT) FROM t", tables={"t": pa.table({"a": ["1", "<script>a</script>"]})})
    _, good, bad = Page(view).rows
    assert good[1] == ["1"]
    assert "<script>a</script>" in bad[1][0]


def test_a_broken_link_spoils_only_its_cell(memory_url, tmp_path):
    with tql.create(memory_url) as ds:
        ds.create_tensor("photos", htype="link[image]")
        for name in "ab":
            Image.new("RGB", (9, 9)).save(tmp_path / f"{name}.png")
            ds.append({"photos": tql.link(tmp_path / f"{name}.png")})
    (tmp_path / "a.png").unlink()
    page = Page(ds)
    assert "a.png does not exist" in page.rows[1][1][0]
    assert len(page.images) == 1


def test_the_size_and_the_reads_are_bounded(tmp_path):
    with tql.create(tmp_path) as ds:
        ds.create_tensor("n")
        ds.extend({"n": np.random.default_rng(0).random(1_000_000)})
    ds = tql.open(tmp_path)
    assert "1,000,000 rows, the first 10 shown" in Page(ds).footer
    assert ds.io_stats().bytes_read < 1 << 20
    wide = pa.table({f"c{n}": ["<" * 20_000] * 10 for n in range(30)} | {f"d{n}": [0] * 10 for n in range(470)})
    page = Page(tql.query("SELECT * FROM t", tables={"t": wide}))
    assert page.footer == "10 rows · 500 columns, the first 30 shown"
    assert page.size < 300_000


def test_slow_or_large_pictures_are_left_out(pets, monkeypatch):
    monkeypatch.setattr(notebook, "_MOST_PICTURE_BYTES", 1)
    assert len(Page(pets.query("SELECT images AS a, images AS b")).images) == 9
    monkeypatch.setattr(notebook, "_MOST_ELEMENTS", 30 * 40 * 3 - 1)
    assert not Page(pets).images
    assert not Page(pets.query("SELECT images / 255")).images
    monkeypatch.setattr(notebook, "_SECONDS", 0)
    assert Page(pets).footer.endswith("4 columns, the first 1 shown")


def test_ipython_finds_only_what_is_there(pets):
    for shown in (pets, pets[:], pets["images"]):
        for name in (
            "_ipython_canary_method_should_not_exist_",
            "_ipython_display_",
            "_repr_mimebundle_",
            "_repr_png_",
        ):
            assert not hasattr(shown, name)
    assert pets._ipython_key_completions_() == ["images", "labels", "boxes", "about/score", "about"]
    assert pets.query("SELECT boxes AS b")._ipython_key_completions_() == ["b"]
