"""QuTiP states, events and observables, Lüders' rule and the compatibility graph."""
