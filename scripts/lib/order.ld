/* The kernel maps a program in blocks. Sorted by name, each crate's functions lie together, so
   those that only other commands use stay out of the agent's memory. */
SECTIONS { .text.rust : { *(SORT_BY_NAME(.text._ZN*) SORT_BY_NAME(.text._R*)) } } INSERT AFTER .text;
