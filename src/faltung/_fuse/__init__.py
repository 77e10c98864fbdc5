"""`faltung.fuse`: a tracer and a stage splitter.

function --tracer--> trace --lowering--> graph --splitter--> stages --launch--> results
                       +------------------ stepwise ---------------------------+
"""
