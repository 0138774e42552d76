/* Everything else in libgreenroom.so is local. */
GREENROOM_1 {
  global: Gr*;
  local: *;
};
