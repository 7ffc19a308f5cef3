"""The tools that show why a kernel is wrong or slow."""
