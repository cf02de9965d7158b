"""Checks of learning that take too long for tests/, under the same settings. `make test-learning` runs them."""

from tests.conftest import in_scratch_folder, own_temp_directory, pytest_collection_finish  # noqa: F401
