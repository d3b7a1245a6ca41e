"""From a traced program to the programs of its derivatives."""
