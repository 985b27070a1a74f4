system: determined
<%head%>
