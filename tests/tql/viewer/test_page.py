"""The page in Chromium. The `visit` fixture also checks each page's requests and console."""

import io
import re
import subprocess
import sys
from collections import Counter
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import tql
from tests.browser import drawn, until
from tests.conftest import ROOT
from tql.viewer.server import start

pytestmark = pytest.mark.slow
expect.set_options(timeout=20_000)

SCRIPT = "<script>window.ran = 1</script>"
TENSOR = "<img src=x onerror=ran=1>"
MANY = 3_000_000


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    ds = tql.create(tmp_path_factory.mktemp("pets"))
    ds.create_tensor("images", htype="image", sample_compression="png")
    ds.create_tensor("boxes", htype="bbox")
    ds.create_tensor("labels", htype="class_label", class_names=["person", "dog", SCRIPT])
    ds.create_tensor("caption", htype="text")
    ds.create_tensor(TENSOR)
    for n in range(6):
        objects = {"boxes": [[10 + n, 20, 60, 30], [90, 5, 40, 70 + n]], "labels": [n % 2, 2 if n == 0 else 1]}
        ds.append({"images": np.zeros((100 + 20 * n, 200, 3), np.uint8), "caption": SCRIPT, TENSOR: n, **objects})
    ds.commit(SCRIPT)
    ds.tag("v1")
    ds.query("SELECT * WHERE CONTAINS(labels, 'person')").save(SCRIPT)
    ds["labels"][3] = [0, 0]
    ds.delete(5)
    ds.commit("second")
    with start(ds) as viewer:
        yield ds, viewer


@pytest.fixture(params=["generated", "coco"])
def photos(request):
    if request.param == "generated":
        yield request.getfixturevalue("pets")
        return
    annotations = request.getfixturevalue("samples") / "coco/annotations/instances_val2017.json"
    ds = tql.ingest(annotations, request.getfixturevalue("memory_url"))
    ds.tag("v1")
    ds.delete(len(ds) - 1)
    ds.commit("second")
    with start(ds) as viewer:
        yield ds, viewer


def run(page, query):
    page.locator("#query").fill(query)
    page.keyboard.press("Enter")
    drawn(page)


def click(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()
    drawn(page)


def drawn_boxes(figure, tensor, width, height):
    """Where they are on the screen, as x, y, width and height in the pixels of the picture under them."""
    measure = """(figure, tensor) => [figure.querySelector("img, video"), ...figure.querySelectorAll("rect")]
        .filter((each, index) => !index || each.parentNode.dataset.tensor === tensor)
        .map((each) => each.getBoundingClientRect()).map(({x, y, width, height}) => [x, y, width, height])"""
    picture, *boxes = np.array(figure.evaluate(measure, tensor))
    assert picture[2] / picture[3] == pytest.approx(width / height, rel=0.01)
    return (np.reshape(boxes, (-1, 4)) - [*picture[:2], 0, 0]) * width / picture[2]


def rows_shown(page):
    return page.locator(".item").evaluate_all("(items) => items.map((item) => Number(item.id.slice(4)))")


def test_a_query_draws_its_boxes_at_their_numbers_and_follows_the_version_and_the_address(photos, visit):
    ds, viewer = photos
    page, status = visit(viewer), re.compile(rf"^{len(ds)} rows")
    expect(page.locator("#status")).to_have_text(status)
    people = [row for row in range(len(ds)) if ds["labels"].class_names.index("person") in ds["labels"][row]]
    run(page, "SELECT * WHERE CONTAINS(labels, 'person')")
    expect(page.locator("#status strong")).to_have_text(f"{len(people)} rows")
    page.locator("#row-1").click()
    drawn(page)
    row = ds[people[1]]
    height, width, _ = row["images"].shape
    for figure in (page.locator("#row-1 figure"), page.locator("#opened figure")):
        np.testing.assert_allclose(drawn_boxes(figure, "boxes", width, height), row["boxes"], atol=0.5)
        assert figure.locator(".name").all_text_contents() == [ds["labels"].class_names[n] for n in row["labels"]]
    page.reload()
    expect(page.locator("#opened h2")).to_have_text("Row 1")
    click(page, "Close")
    run(page, "")
    page.get_by_label("Version").select_option("v1")
    expect(page.locator("#status")).to_have_text(f"{len(ds) + 1} rows")
    assert page.url.endswith("?version=v1")
    page.go_back()
    expect(page.locator("#status")).to_have_text(status)
    expect(page.get_by_label("Version")).to_have_value("main")
    page.go_back()
    expect(page.locator("#query")).to_have_value("SELECT * WHERE CONTAINS(labels, 'person')")
    page.go_forward()
    expect(page.locator("#query")).to_have_value("")


def test_an_error_is_marked_in_place_and_completion_mends_it(pets, visit):
    page = visit(pets[1], q="SELECT '🐕' AS dog\nWHERE CONTAINS(lables, 'dog')")
    page.refusals = 1
    expect(page.locator("#query-copy mark")).to_have_text("lables")
    expect(page.locator("#query-error .hint")).to_have_text('Did you mean "labels"?')
    page.locator("#query").fill("")
    for typed, offered in [("sel", "SELECT"), ("* WHERE contai", "CONTAINS"), ("lab", "labels"), (", 'pe", "person")]:
        expect(page.locator("#query-copy mark")).to_have_count(0)
        page.keyboard.type(typed)
        page.keyboard.press("Control+ ")
        expect(page.locator("#completions li span").first).to_have_text(offered)
        page.keyboard.press("Tab")
    page.keyboard.type(")\n")
    expect(page.locator("#query")).to_have_value("SELECT * WHERE CONTAINS(labels, 'person')")
    expect(page.locator("#status strong")).to_have_text("4 rows")
    expect(page.locator("#query-error")).to_be_hidden()


def test_markup_in_the_data_stays_text(pets, visit):
    page = visit(pets[1], row=0)

    def shows(selector, text):
        expect(page.locator(selector).filter(has_text=text).first).to_be_visible()
        assert page.evaluate("[window.ran, document.scripts.length, document.querySelector('[onerror]')]") == [
            None,
            1,
            None,
        ]

    shows("#opened dd p", SCRIPT)
    shows("#opened .chip", SCRIPT)
    shows("#opened dt", TENSOR)
    click(page, "Close")
    for selector, text in [("#row-0 .name", SCRIPT), ("#row-1 dd", SCRIPT), ("#row-0 dt", TENSOR), ("#panel", TENSOR)]:
        shows(selector, text)
    click(page, "Table")
    shows("[role=columnheader]", TENSOR)
    for tab in ("History", "Views"):
        click(page, tab)
        shows("#panel strong", SCRIPT)
    page.locator("#query").fill("SELECT * WHERE labels = '<")
    shows("#completions", SCRIPT)
    run(page, f'SELECT caption, SUM("{TENSOR}") AS "{TENSOR}" GROUP BY caption')
    shows(".chart li", SCRIPT)
    run(page, f'SELECT "{SCRIPT}"')
    page.refusals = 1
    shows("#query-error", SCRIPT)


def test_no_module_turns_text_into_markup():
    source = "".join(path.read_text() for path in (ROOT / "tql/viewer/page").glob("*.js"))
    assert source and not re.findall(r"innerHTML|outerHTML|insertAdjacentHTML|DOMParser|document\.write|srcdoc", source)


def test_history_diff_saved_views_and_python(pets, visit):
    page = visit(pets[1])
    click(page, "History")
    page.get_by_text("Changes", exact=True).first.click()
    expect(page.locator(".diff pre")).to_have_text(str(pets[0].diff("v1")))
    click(page, "1 row deleted")
    expect(page.locator(".item dd:last-child")).to_have_text(["5"])
    click(page, "1 row changed in labels")
    expect(page.locator(".item dd:last-child")).to_have_text(["3"])
    click(page, "Views")
    page.locator("#panel .entry").click()
    expect(page.locator(".item dd:last-child")).to_have_text(["0", "2", "4"])
    run(page, f'SELECT "{TENSOR}" * 2 AS twice')
    page.context.grant_permissions(["clipboard-read"])
    click(page, "Copy as Python")
    names = {}
    exec(page.evaluate("navigator.clipboard.readText()"), names)
    assert names["view"]["twice"].numpy().tolist() == [0, 4, 8]


def test_an_aggregate_is_a_table_and_bars_in_proportion(pets, visit):
    ds, viewer = pets
    counts = Counter(ds["labels"].class_names[label] for row in ds for label in row["labels"]).most_common()
    page = visit(viewer, width=400, q="SELECT UNNEST(labels) AS label, COUNT(*) AS n GROUP BY label ORDER BY n DESC, 1")
    expect(page.get_by_role("gridcell")).to_have_text([str(each) for pair in counts for each in pair])
    expect(page.locator(".bar")).to_have_count(len(counts))
    widths = np.array([bar.bounding_box()["width"] for bar in page.locator(".bar").all()])
    np.testing.assert_allclose(widths / widths[0], [n / counts[0][1] for _, n in counts], atol=0.01)
    assert page.locator("main").evaluate("(main) => main.scrollWidth") <= 400
    run(page, "SELECT * WHERE FALSE")
    expect(page.locator("#results")).to_contain_text("No rows")


def test_rounding_puts_no_zeros_in_place_of_digits(pets, visit):
    page = visit(pets[1], q="SELECT 1 / 3, 1700000000.126::DOUBLE, -123456789.25::DOUBLE, 1e20 / 3, 1e-9 / 3 LIMIT 1")
    shown = ["0.3333333", "1700000000.13", "-123456789.25", "3.333333e+19", "3.333333e-10"]
    expect(page.get_by_role("gridcell")).to_have_text(shown)


def test_each_tensor_is_drawn_in_its_format_with_its_own_names_and_not_over_a_crop(memory_url, visit):
    mask = np.zeros((100, 200), bool)
    mask[70:90, 150:190] = True
    tensors = {
        "images": ({"htype": "image"}, np.zeros((100, 200, 3), np.uint8)),
        "boxes": ({"htype": "bbox"}, [[20, 10, 60, 40]]),
        "labels": ({"htype": "class_label"}, ["cat"]),
        "model/boxes": ({"htype": "bbox", "box_format": "xyxy"}, [[20, 10, 80, 50]]),
        "model/labels": ({"htype": "class_label"}, ["dog"]),
        "model/scores": ({}, [0.5]),
        "old_boxes": ({"htype": "bbox", "box_format": "cxcywh"}, [[0.25, 0.3, 0.3, 0.4]]),
        "old_labels": ({"htype": "class_label"}, ["fox"]),
        "masks": ({"htype": "binary_mask"}, mask),
        "polygons": ({"htype": "polygon"}, [[[100, 10], [140, 10], [120, 40]]]),
        "keypoints": ({"htype": "keypoints", "connections": [[0, 1], [1, 2]]}, [[[5, 60, 2], [30, 90, 1], [0, 0, 0]]]),
    }
    with tql.create(memory_url) as ds:
        for name, (options, _) in tensors.items():
            ds.create_tensor(name, **options)
        ds.append({name: value for name, (_, value) in tensors.items()})
    with start(ds) as viewer:
        page = visit(viewer)
        figure, looks = page.locator(".item figure"), set()
        for tensor in ("boxes", "model/boxes", "old_boxes"):
            np.testing.assert_allclose(drawn_boxes(figure, tensor, 200, 100), [[20, 10, 60, 40]], atol=0.5)
            look = "(each) => [getComputedStyle(each).stroke, getComputedStyle(each).strokeDasharray]"
            looks.update(figure.locator(f'[data-tensor="{tensor}"] rect').evaluate(look))
        assert len(looks) == 6
        assert figure.locator(".name").all_text_contents() == ["cat", "dog 0.50", "fox"]
        expect(figure.locator("polygon")).to_have_attribute("points", "100,10 140,10 120,40")
        expect(figure.locator(".bones")).to_have_attribute("d", "M5,60L30,90")
        expect(figure.locator(".joint")).to_have_count(2)

        def is_lit(x, y):
            return Image.open(io.BytesIO(figure.screenshot())).convert("L").resize((200, 100)).getpixel((x, y)) > 30

        assert is_lit(160, 75) and not is_lit(140, 75)
        click(page, "masks")
        click(page, "model/boxes")
        assert not is_lit(160, 75) and figure.locator(".name").all_text_contents() == ["cat", "fox"]

        run(page, "SELECT images[30:, 50:] AS images, boxes, masks, keypoints")
        expect(page.locator("#legend")).to_contain_text("may not fit: images is computed")
        expect(figure.locator("svg, .mask")).to_have_count(0)
        click(page, "masks")
        expect(figure).to_have_text("masks has another size")
        run(page, "SELECT images, STACK(masks, masks, masks) AS masks")
        click(page, "Table")
        expect(page.get_by_role("gridcell").last).to_have_text("200 × 100, 3 objects")  # noqa: RUF001


def test_fractions_may_be_whole_or_reach_past_the_edge(memory_url, visit):
    with tql.create(memory_url) as ds:
        ds.create_tensor("images", htype="image")
        ds.create_tensor("boxes", htype="bbox", box_format="xyxy")
        ds.create_tensor("labels", htype="class_label")
        for boxes in ([[0.5, 0.5, 1.02, 1]], [[0, 0, 1, 1]], [[20, 10, 40, 30], [150, 60, 190, 90]]):
            labels = ["near", "far"][: len(boxes)]
            ds.append({"images": np.zeros((100, 200, 3), np.uint8), "boxes": boxes, "labels": labels})
    with start(ds) as viewer:
        page = visit(viewer)
        for row, box in enumerate([[100, 50, 104, 50], [0, 0, 200, 100]]):
            np.testing.assert_allclose(
                drawn_boxes(page.locator(f"#row-{row} figure"), "boxes", 200, 100), [box], atol=0.5
            )
        run(page, "SELECT images[5:45, 10:70] AS crop, NORMALIZE(boxes, [10, 5, 60, 40]) AS boxes, labels OFFSET 2")
        click(page, "boxes")
        figure = page.locator(".item figure")
        np.testing.assert_allclose(drawn_boxes(figure, "boxes", 60, 40), [[10, 5, 20, 20], [140, 55, 40, 30]], atol=0.5)
        assert figure.locator(".name").all_text_contents() == ["near"]


def test_objects_in_another_order_than_their_labels_get_no_names(memory_url, visit):
    with tql.create(memory_url) as ds:
        for name, htype in [("images", "image"), ("boxes", "bbox"), ("labels", "class_label"), ("scores", "generic")]:
            ds.create_tensor(name, htype=htype)
        objects = {"boxes": [[10, 20, 30, 30], [120, 50, 30, 30]], "labels": ["cat", "dog"], "scores": [0.25, 0.75]}
        ds.append({"images": np.zeros((100, 200, 3), np.uint8), **objects})
    with start(ds) as viewer:
        page = visit(viewer)
        for columns, names in [
            ("boxes[keep] AS boxes, labels, scores", []),
            ("1 * boxes[keep] AS boxes, labels[keep] AS labels, scores", ["dog", "cat"]),
            ("boxes[:, [1, 0, 3, 2]] / 2 AS boxes, labels, scores", ["cat 0.25", "dog 0.75"]),
        ]:
            run(page, f"SELECT images, {columns} FROM (SELECT *, NMS(boxes, scores, 0.5) AS keep)")
            expect(page.locator(".item figure rect")).to_have_count(2)
            assert page.locator(".item .name").all_text_contents() == names


def test_millions_of_rows_scroll_to_scale_and_only_those_in_sight_are_fetched(memory_url, visit):
    with tql.create(memory_url) as ds:
        ds.create_tensor("n")
        ds.extend({"n": np.arange(MANY) + 2**60})
    with start(ds) as viewer:
        page = visit(viewer)
        seen = set(rows_shown(page))

        def arrives(row):
            expect(page.locator(f"#row-{row}").get_by_role("gridcell")).to_have_text(str(row + 2**60))
            expect(page.locator(f"#row-{row}")).to_be_in_viewport()
            drawn(page)
            seen.update(rows_shown(page))
            return rows_shown(page)

        page.locator(".scroller").evaluate("(each) => each.scrollTop = (each.scrollHeight - each.clientHeight) / 2")
        assert len(arrives(MANY // 2)) < 25
        page.get_by_label("Go to row").fill("2,345,678")
        page.keyboard.press("Enter")
        assert arrives(2_345_678)[0] == 2_345_678
        page.mouse.move(700, 400)
        page.mouse.wheel(0, 10 * page.locator(".item").first.bounding_box()["height"])
        until(page, '() => !document.getElementById("row-2345687")')
        assert arrives(2_345_688)[0] == 2_345_688
        page.keyboard.press("End")
        assert arrives(MANY - 1)[-1] == MANY - 1
        asked = [parse_qs(urlsplit(url).query) for url in page.asked if "/api/rows" in url]
        assert {row for each in asked for row in range(int(each["start"][0]), int(each["stop"][0]))} == seen
        page.keyboard.press("ArrowUp")
        page.keyboard.press("Enter")
        expect(page.locator("#opened dd")).to_have_text(str(MANY - 2 + 2**60))
        page.keyboard.press("Escape")

        held = []
        page.route("**/api/rows?*", lambda route: held.append(route), times=1)
        with page.expect_request("**/api/rows?*") as stale:
            page.get_by_label("Go to row").fill("1000")
            page.keyboard.press("Enter")
        with page.expect_event("requestfailed") as dropped:
            page.keyboard.press("Home")
        assert dropped.value == stale.value and arrives(0)
        held[0].abort()


def test_video_sound_and_sequences_seek_and_their_boxes_follow(memory_url, visit):
    frames = np.arange(0, 240, 8, dtype=np.uint8)[:, None, None, None] * np.ones((48, 64, 3), np.uint8)
    with tql.create(memory_url) as ds:
        for name, compression in [("webm", "webm"), ("lossless", "mkv")]:
            ds.create_tensor(name, htype="video", sample_compression=compression, fps=10)
        ds.create_tensor("stills", htype="sequence[image]")
        ds.create_tensor("boxes", htype="sequence[bbox]")
        ds.create_tensor("sound", htype="audio", sample_compression="wav", sample_rate=8000)
        boxes = [[[n, 5, 20, 10]] for n in range(len(frames))]
        ds.append({"webm": frames, "lossless": frames, "stills": frames, "boxes": boxes, "sound": np.zeros(24_000)})
    gray = """(each) => {
        const canvas = new OffscreenCanvas(1, 1).getContext("2d");
        canvas.drawImage(each, 0, 0, 1, 1);
        return canvas.getImageData(0, 0, 1, 1).data[0];
    }"""
    seek = (
        "(each, time) => new Promise((done) => { each.onseeked = () => done(each.duration); each.currentTime = time; })"
    )
    with start(ds) as viewer:
        page = visit(viewer, q="SELECT webm, boxes, sound", row=0)
        figure = page.locator("#opened figure")
        until(
            page, '() => [...document.querySelectorAll("#opened :is(video, audio)")].every((each) => each.readyState)'
        )
        assert page.locator("#opened audio").evaluate(seek, 2) == 3
        figure.locator("video").evaluate(seek, 2.05)
        expect(figure.locator("rect")).to_have_attribute("x", "20")
        assert figure.locator("video").evaluate(gray) == pytest.approx(160, abs=3)
        np.testing.assert_allclose(drawn_boxes(figure, "boxes", 64, 48), boxes[20], atol=0.5)
        for column, slider in [("lossless", "Frame"), ("stills", "Item")]:
            click(page, "Close")
            run(page, f"SELECT {column}, boxes")
            page.locator(".item").click()
            page.get_by_role("slider", name=slider).fill("27")
            expect(figure.locator("rect")).to_have_attribute("x", "27")
            assert figure.locator("img").evaluate(gray) == pytest.approx(216, abs=3)
            page.get_by_role("button", name="Play").click()
            expect(figure.locator("rect")).to_have_attribute("x", "29")


def test_uncommitted_rows_behind_a_token_with_a_lost_file_and_then_a_lost_server(tmp_path, visit):
    ds = tql.create(tmp_path / "data")
    ds.create_tensor("images", htype="link[image]")
    for name in ("lost.png", "kept.png"):
        Image.new("RGB", (40, 30)).save(tmp_path / name)
        ds.commit()
        ds.append({"images": tql.link(tmp_path / name)})
    (tmp_path / "lost.png").unlink()
    with start(ds, token="t" * 20) as viewer:
        page = visit(viewer)
        expect(page.locator("#row-0")).to_contain_text("lost.png")
        assert page.locator("#row-1 img").evaluate("(image) => image.naturalWidth") == 40
        expect(page.locator("#version :checked")).to_have_text("Uncommitted changes")
        click(page, "History")
        page.get_by_text("Changes", exact=True).first.click()
        click(page, "1 row added")
        expect(page.locator("#status strong")).to_have_text("1 row")
    ds.reset()
    run(page, "")
    expect(page.locator("#results")).to_contain_text("the server does not answer")
    page.refusals = 5  # the image, the reason for that, the last query, and the tab's icon


def test_the_benchmark_sees_the_data(browser, tmp_path):
    command = [sys.executable, "-m", "benchmarks.viewing", "--scale=0.0003", "--runs=1", f"--folder={tmp_path}"]
    assert "what is shown equals the data" in subprocess.check_output(command, cwd=ROOT, text=True)


def test_a_name_at_the_edge_stays_whole_and_a_hidden_tensor_is_marked(visit, memory_url):
    with tql.create(memory_url) as ds:
        ds.create_tensor("images", htype="image", sample_compression="png")
        ds.create_tensor("boxes", htype="bbox")
        ds.create_tensor("labels", htype="class_label", class_names=["refrigerator"])
        ds.create_tensor("paths", htype="text", hidden=True)
        ds.append({"images": np.zeros((150, 200, 3), np.uint8), "boxes": [[190, 50, 9, 9]], "labels": [0]})
    with start(ds) as viewer:
        page = visit(viewer)
        page.evaluate("() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        name, picture = (page.locator(f"#row-0 {each}").bounding_box() for each in (".name", "img"))
        assert name["x"] + name["width"] == pytest.approx(picture["x"] + picture["width"], abs=1)
        assert page.locator("#row-0 .name").evaluate("(each) => each.scrollWidth <= each.clientWidth")
        expect(page.locator("#panel .entry", has_text="hidden")).to_contain_text("paths")
