"""Reading the native options that users paste into `extra_scheduler_options`."""
