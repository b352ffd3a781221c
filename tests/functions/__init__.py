"""Tests of FunctionPool."""
