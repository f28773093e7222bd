"""Read files of version 1, which hold a fit's inputs and no graph. The model is read again to give one."""

from platelet.storage.version_1.migration import migrated

__all__ = ["migrated"]
