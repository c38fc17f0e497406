"""The experiments of `reproduce.py`, one a module. They use jaxssp's public interface alone."""
