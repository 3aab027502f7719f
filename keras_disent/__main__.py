from keras_disent.cli import main

main()
