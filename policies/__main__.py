from gpufleet_policies.pack import serve

serve()
