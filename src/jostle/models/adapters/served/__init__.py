"""Models behind the Open Inference Protocol (KServe V2), over HTTP."""
