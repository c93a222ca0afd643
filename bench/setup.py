"""How long a setup of 1,000 policies takes to apply, beside setting one policy."""

from bench.measuring import median_time, seconds, timed
from tests.support.served import Served


def run():
    with Served() as served:
        file = served.folder / "setup.yaml"
        listed = (f"  - {{name: p, namespace: ns{n}, retain: 30d, minimum: 7d}}\n" for n in range(1000))
        file.write_text("policies:\n" + "".join(listed))
        days = iter(range(1, 10))
        one = median_time(lambda: served.json("policy", "set", "one", "--retain", f"{next(days)}d"), times=5)
        for what, arguments in {
            "apply 1,000 new policies": ("apply", file),
            "apply them again": ("apply", file),
            "export them": ("export",),
        }.items():
            yield what, seconds(timed(served.json, "setup", *arguments), one, "policy set")
