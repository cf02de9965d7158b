from tests.compare.conftest import in_this_process, no_report  # noqa: F401 (fixtures)
