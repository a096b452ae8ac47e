"""A job uses only the modules that the key of its results covers."""

from support import models

from goldrun.base.code_keys import SourceIndex
from goldrun.base.hashes import FileCache
from goldrun.pipeline.plan.fingerprints import hash_compare_modules, hash_run_modules

# Logs the goldrun modules that each job imports, and those whose functions it calls other than
# to import a module or to decode its spec.
SITE_CUSTOMIZE = """
import os, sys

LOADING_FUNCTIONS = ("exec_module", "__annotate__", "__post_init__")

def log_call(code, offset):
    frame = sys._getframe(1)
    module = frame.f_globals.get("__name__", "")
    if not module.startswith("goldrun"):
        return sys.monitoring.DISABLE
    while frame and frame.f_code.co_name not in LOADING_FUNCTIONS:
        frame = frame.f_back
    with open(f"{os.environ['MODULE_LOG']}.{job}", "a") as log:
        print("import" if frame else "call", module, file=log)
    return None if frame else sys.monitoring.DISABLE

if "goldrun.jobs" in sys.orig_argv:
    job = sys.orig_argv[sys.orig_argv.index("goldrun.jobs") + 1]
    if job in ("run", "compare"):
        sys.monitoring.use_tool_id(4, "module log")
        sys.monitoring.register_callback(4, sys.monitoring.events.PY_START, log_call)
        sys.monitoring.set_events(4, sys.monitoring.events.PY_START)
"""


def test_jobs_use_only_the_modules_that_their_keys_cover(recorded):
    def read_modules(job, event):
        lines = map(str.split, (recorded / f"modules.{job}").read_text().splitlines())
        return {module for logged_event, module in lines if logged_event == event}

    models.write_dense(recorded / "scaled.onnx", scale=1.001)
    model = {"path": "models/a.onnx", "variants": {"default": "scaled.onnx"}}
    recorded.write_config(models=[model], seeds=3)
    site_directory = recorded.write("site/sitecustomize.py", SITE_CUSTOMIZE).parent
    recorded.env |= {"PYTHONPATH": str(site_directory), "MODULE_LOG": str(recorded / "modules")}
    recorded.goldrun("check", status=1)
    sources = SourceIndex(FileCache())
    run_modules, compare_modules = set(hash_run_modules(sources)), hash_compare_modules(sources)

    assert "goldrun.jobs.run" in read_modules("run", "call")
    assert read_modules("run", "call") <= run_modules
    # A run job imports the comparison for repeats, whose dumps are tied to the compare key.
    unkeyed_imports = read_modules("run", "import") - run_modules
    assert all(module.startswith("goldrun.comparison") for module in unkeyed_imports)
    assert any("noise" in module for module in read_modules("compare", "call"))
    used_modules = read_modules("compare", "import") | read_modules("compare", "call")
    assert used_modules | unkeyed_imports <= set(compare_modules)
