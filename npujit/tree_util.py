"""`npujit.tree` under the names of `jax.tree_util`, so that a port changes only its imports."""

from npujit import tree

tree_all = tree.all
tree_flatten = tree.flatten
tree_leaves = tree.leaves
tree_map = tree.map
tree_reduce = tree.reduce
tree_structure = tree.structure
tree_transpose = tree.transpose
tree_unflatten = tree.unflatten
register_dataclass = tree.register_dataclass
register_pytree_node = tree.register_pytree_node
register_pytree_node_class = tree.register_pytree_node_class
