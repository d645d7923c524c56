enable_language(CUDA)
add_executable(consumer ../../consumer/main.cu)
target_link_libraries(consumer PRIVATE normshift::normshift)
