# The default profile on exactly the images of the published report, with three seeds,
# and one network trained until it fits.
only_images: ../reports/published/images.csv.gz
seeds: 3
learning_curve: [0.25, 9]
