"""The compiler's view of a program: interned expression nodes, statements, and the algebra on them.

Users never see this package. `te.Expr` and `te.Tensor` are thin wrappers around its `Node` and `Buffer`.
"""
