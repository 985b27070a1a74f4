system: htcondor
<%head%>
# Who may log in to the head node and submit jobs, and how many GPUs each may hold at once.
# users:
#   example: {gpus: 4}
