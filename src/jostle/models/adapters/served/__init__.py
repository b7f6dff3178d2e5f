"""Call models over HTTP, by the Open Inference Protocol (KServe V2) or as a file describes."""
