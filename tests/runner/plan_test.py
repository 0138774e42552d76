"""`plan` and `replay`."""

import csv
import json
import random
import re
import unittest

from harness import DIGITS, RunnerTest

HEADER = "id,lower,upper,size\n"
ROWS = [("a", 0, 3, 1048576), ("größe", 1, 4, 2048), ("c", 3, 1200, 512), ("d", 2, 3, 7)]
PLAIN = HEADER + "".join(",".join(map(str, row)) + "\n" for row in ROWS)


def live_peak(rows):
    return max(sum(size for _, low, up, size in rows if low <= t < up) for _, t, _, _ in rows)


class PlanTest(RunnerTest):
    def plan(self, contents, *flags, status=0, says=()):
        data = contents.encode() if isinstance(contents, str) else contents
        (self.folder / "in.csv").write_bytes(data)
        limit = () if "--time-limit" in flags else ("--time-limit", 0)
        arguments = ("in.csv", "--output", "out.csv", "--json", *limit, *flags)
        return json.loads(self.greenroom("plan", *arguments, status=status, says=says) or "{}")

    def written(self):
        with open(self.folder / "out.csv", encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def checked_rows(self, report):
        """The rows of the output, once no two that are live together are seen to overlap."""
        table = self.written()
        rows = [(r["id"], int(r["lower"]), int(r["upper"]), int(r["size"])) for r in table]
        held = [
            (low, up, int(r["offset"]), int(r["offset"]) + size)
            for r, (_, low, up, size) in zip(table, rows, strict=True)
            if low < up and size > 0
        ]
        for i, (low, up, start, end) in enumerate(held):
            for other in held[:i]:
                self.assertFalse(
                    low < other[1] and other[0] < up and start < other[3] and other[2] < end
                )
        self.assertEqual(report["arena_bytes"], max((end for *_, end in held), default=0))
        self.assertEqual(report["lower_bound_bytes"], live_peak(rows))
        self.assertEqual(report["buffers"], len(rows))
        return rows

    def page_data(self, name):
        page = (self.folder / name).read_text()
        self.assertEqual(len(re.findall("<script", page, re.IGNORECASE)), 2)
        self.assertNotRegex(page, r"https?://|<!--")
        return json.loads(re.search(r'application/json">(.*?)</script', page, re.DOTALL)[1])


class Tables(PlanTest):
    def test_random_tables_get_valid_plans_and_true_figures(self):
        generator = random.Random(1)
        for case in range(12):
            rows = []
            for i in range(generator.randint(1, 120)):
                lower = generator.randint(-20, 40) * 10 ** (case % 3 * 8)
                size = generator.choice([0, 1, 3, 64, 1000, 2**54 + 1])
                rows.append((f"b{i}", lower, lower + generator.randint(0, 25), size))
            text = HEADER + "".join(",".join(map(str, row)) + "\n" for row in rows)
            report = self.plan(text, "--time-limit", case % 2 * 0.05)
            self.assertEqual(self.checked_rows(report), rows)
            ratio = report["arena_bytes"] / report["lower_bound_bytes"]
            self.assertAlmostEqual(report["gap"], ratio - 1)

    def test_a_table_is_read_as_people_save_it(self):
        semicolons = PLAIN.replace(",", ";")
        forms = {
            "mark and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
            "CR": PLAIN.replace("\n", "\r"),
            "no last line end": PLAIN.rstrip(),
            "UTF-16": PLAIN.replace(",", "\t").encode("utf-16"),
            "UTF-16 with no mark": PLAIN.encode("utf-16-be"),
            "sep": "sep=:\n" + PLAIN.replace(",", ":"),
            "aligned": PLAIN.replace(",", "   "),
            "spaces": PLAIN.replace(",", " ,\u00a0 "),
            "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', PLAIN),
            "blank rows": "\n" + PLAIN.replace("\n", "\n\n,,,\n \n"),
            "title": 'The "size", in 12" units\n\n' + PLAIN + "# the end, at last\n",
            "case": PLAIN.replace(HEADER, "ID,Lower,UPPER,Size (bytes)\n"),
            "order": "size;x;upper;lower;id\n"
            + "".join(f"{s};;{up};{low};{name};\n" for name, low, up, s in ROWS),
            "total": PLAIN + "Total,6,1210,1051143\n",
            "total of sizes": f"```\n{PLAIN}SUM,,,1051143\n```\n",
            "header again": PLAIN.replace("\nc,", "\n" + HEADER + "c,"),
            "thousands": PLAIN.replace("1048576", '"1,048,576"').replace("1200", '"1,200"'),
            "points": semicolons.replace("1048576", "1.048.576").replace("1200", "1.200"),
            "decimals": semicolons.replace("2048", "2048,00").replace("1048576", "1 048 576"),
            "floats": PLAIN.replace("2048", "2.048000e+03").replace("512", "512.0"),
            "units": PLAIN.replace("1048576", "1 MiB").replace("512", "0x200"),
        }
        for name, contents in forms.items():
            with self.subTest(name):
                self.assertEqual(self.checked_rows(self.plan(contents)), ROWS)
        self.assertEqual(self.plan(PLAIN + "sum,0,1,1051143\n#1,0,1,2\n")["buffers"], 6)

    def test_other_columns_survive_and_an_output_can_be_planned_again(self):
        self.plan(
            'Offset,id,note,lower,upper,size,alignment\n9,a,"x,""\ny",0,2,3,8\n9,b,,1,2,3,4\n'
        )
        first = self.written()
        self.assertEqual(
            list(first[0]), ["id", "note", "lower", "upper", "size", "alignment", "offset"]
        )
        self.assertEqual(first[0]["note"], 'x,"\ny')
        self.assertEqual(sorted(row["offset"] for row in first), ["0", "8"])
        self.plan((self.folder / "out.csv").read_bytes())
        self.assertEqual(self.written(), first)

    def test_a_bad_row_is_refused_by_its_line(self):
        rows = {
            "x,1,2": "size is missing",
            "x,1,2,3,4": "it has 5 fields",
            "x,one,2,3": 'lower "one" is not a number',
            "x,1,2,3.5": 'size "3.5" is not a whole number',
            "x,1,2,-3": "size -3 is negative",
            "x,2,1,3": "upper 1 is below lower 2",
            f"x,1,2,{2**63}": f'size "{2**63}" is past the limit',
            "x,1,2,4.97E+11": 'size "4.97E+11" may have been rounded',
            "a,1,2,3": 'the id "a" is a duplicate of line 5',
            '"x,1,2,3': "a quote is never closed",
        }
        for row, cause in rows.items():
            text = f'{HEADER}\n"two\nlines",0,1,1\na,0,1,1\n{row}\n'.replace("\n", "\r\n")
            self.plan(text, status=2, says=["in.csv", f"line 6: {cause}"])
        self.assertFalse((self.folder / "out.csv").exists())

    def test_a_file_that_is_no_table_is_refused(self):
        files = {
            "": "empty",
            "a,0,1,4\n": "expected the header",
            "id,lower,end,size\n": 'no column "upper"',
            "id,lower,upper,size,Size\n": 'two columns are called "size"',
            "id;lower;upper;size\na;0;1;1.000\n": "thousands or a fraction",
            HEADER + "".join(f"{i},0,1,{2**63 - 1}\n" for i in range(3)): "overflow",
            "PK\3\4": "workbook",
            "abc\0": "not text",
        }
        for contents, cause in files.items():
            self.plan(contents, status=2, says=[cause])
        self.assertEqual(self.plan(HEADER)["arena_bytes"], 0)

    def test_the_capacity_decides_the_exit_status_to_the_byte(self):
        size = 2**60 + 1
        text = f"{HEADER}large,0,1,{size}\n"
        self.assertTrue(self.plan(text, "--capacity", size)["fits"])
        flags = ("--capacity", size - 1, "--time-limit", 1000)
        self.assertFalse(self.plan(text, *flags, status=3, says=['"large"'])["fits"])
        self.plan(text, "--capacity", "lots", status=2, says=["--capacity"])
        self.plan(text, "--time-limit", "nan", status=2, says=["--time-limit"])

    def test_the_page_holds_names_as_text_and_sizes_exactly(self):
        names = ["</script><script>alert(1)</script>", "<!--<SCRIPT>", "/* script */\\", "\u2028"]
        rows = "".join(f"{name},0,1,{2**53 + 1}\n" for name in names)
        self.plan(HEADER + rows, "--html", "plan.html")
        (plan,) = self.page_data("plan.html")
        self.assertEqual([buffer[0] for buffer in plan["buffers"]], names)
        self.assertEqual(plan["live"], [str(4 * (2**53 + 1)), "0"])


class Models(PlanTest):
    def test_a_models_plan_is_valid_and_is_the_one_that_inspect_draws(self):
        flags = (DIGITS / "model.onnx", "--dim", "batch=64", "--threads", 1)
        report = json.loads(self.greenroom("plan", *flags, "--output", "out.csv", "--json"))
        self.assertGreater(len(self.checked_rows(report)), 1)
        self.greenroom("inspect", *flags, "--html", "plan.html")
        (plan,) = self.page_data("plan.html")
        self.assertEqual([b[4] for b in plan["buffers"]], [r["offset"] for r in self.written()])
        again = self.plan((self.folder / "out.csv").read_bytes())
        self.assertEqual(again["lower_bound_bytes"], report["lower_bound_bytes"])
        self.greenroom("plan", *flags, "--capacity", report["arena_bytes"])
        self.greenroom("plan", *flags, "--capacity", 64, "--time-limit", 0, status=3)
        self.greenroom("plan", *flags, "--granularity", "kernel", status=2, says=["no plan"])


class Replay(RunnerTest):
    def test_a_recorded_run_replays_to_its_own_peak(self):
        flags = ("--random-inputs", "--dim", "batch=512", "--steps", 3, "--json")
        flags += ("--granularity", "kernel", "--threads", 1, "--allocation-trace", "trace.json")
        run = json.loads(self.greenroom("run", DIGITS / "model.onnx", *flags))
        replay = json.loads(self.greenroom("replay", "trace.json", "--json"))
        self.assertAlmostEqual(replay["peak_live_bytes"] / run["peak_bytes"], 1, delta=0.02)
        self.assertGreaterEqual(replay["peak_reserved_bytes"], replay["peak_live_bytes"])
        self.assertIn("peak reserved", self.greenroom("replay", "trace.json"))
        self.greenroom("replay", "trace.json", "--memory-budget", "4KiB", status=3)
        self.greenroom("replay", DIGITS / "model.onnx", status=2, says=["model.onnx"])


if __name__ == "__main__":
    unittest.main()
