"""From what was measured to tables, a file of results, the performance page and its plots."""
