"""Stan's ODE solvers, emitted as adaptive Runge-Kutta loops."""
