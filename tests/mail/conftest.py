from tests.providers.conftest import key_folder, quick_probes, sandbox

__all__ = ["key_folder", "quick_probes", "sandbox"]
