"""CPU kernels, a module for each name in `kgzoo.ops.dispatch.KERNELS`. Only the dispatcher imports them."""
