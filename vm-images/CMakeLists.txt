foreach(file build-guest fetch-kernel init)
  configure_file(${file} ${HVTRACE_PARTS_DIR}/vm-images/${file} COPYONLY)
endforeach()
