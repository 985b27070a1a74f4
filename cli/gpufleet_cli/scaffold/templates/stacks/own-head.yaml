# Where the other machines reach the head node. This address is an example.
head: {address: 192.0.2.10}
