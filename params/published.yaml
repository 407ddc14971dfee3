# The default profile on exactly the images of the published report.
only_images: ../reports/published/images.csv.gz
