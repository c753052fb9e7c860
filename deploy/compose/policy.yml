policy: shop
select: containers  # Within the agent's scope.
builtin: [disallow-write-core-pattern]
files: [{path: /etc/shadow}]
