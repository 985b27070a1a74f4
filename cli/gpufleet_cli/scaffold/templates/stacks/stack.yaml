# yaml-language-server: $schema=../<%schema%>
# Replace each value that says `example`. Quote text that looks like a number, such as "1.30".
config:
  gpufleet:fleet:
    # Who answers for the bill. It becomes a tag on every cloud resource.
    owner: example-team
    <%versions%>
    <%fleet%>
