system: determined
<%head%>
<%storage%>
