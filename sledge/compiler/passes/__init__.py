"""Optimization passes over the loop IR. `pass_manager` names them and sets their order."""
