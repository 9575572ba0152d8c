"""Makes `import jax` give npujit. `npujit run --jax` puts this folder first on the search path."""

import sys

import npujit

del sys.modules[__name__]
npujit.install_as_jax()
